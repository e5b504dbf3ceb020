"""Results for people: sentences, HTML and matplotlib figures."""
