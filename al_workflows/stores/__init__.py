"""Where results live: maggma stores, the documents in them, and their keys."""
