"""Terminal text, JSON, pictures and HTML pages for any result."""
