"""What waits for what: the tracker, the queues and the far side that it drives, loans and hand-offs."""
