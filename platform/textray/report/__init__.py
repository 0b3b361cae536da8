"""How far to trust a model: its figures on labelled rows, and the page that shows them."""
