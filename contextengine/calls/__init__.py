"""What happens around a call. Each behaviour is one short wrapper of a Toolset; `stack.py` puts them in order."""
