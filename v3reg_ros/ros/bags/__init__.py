"""Reading, writing and replaying bags."""
