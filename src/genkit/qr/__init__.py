"""Pictures that scan as QR codes."""
