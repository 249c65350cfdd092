"""What stands in for a result that is too large. Each kind of result offers `Piece`s, and `preview.py` packs them."""
