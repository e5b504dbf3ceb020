"""Results for people. A `describe` makes a result's `Document`, and `render/` shows it in each medium."""
