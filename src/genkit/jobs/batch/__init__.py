"""Many jobs in one process: reading them, ordering them, and remembering which are done."""
