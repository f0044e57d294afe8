"""People in pictures: what pose transfer and try-on share."""
