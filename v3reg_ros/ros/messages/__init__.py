"""From messages to observations, and from results to messages."""
