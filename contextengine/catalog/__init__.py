"""Every tool that a caller may use, and the dispatcher through which every call goes."""
