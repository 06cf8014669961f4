"""Statistics on plain arrays, shared by the floors above."""
