"""The graph before and after the passes, drawn by Netron."""
