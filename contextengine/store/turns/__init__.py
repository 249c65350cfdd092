"""The SDK's conversations and past turns."""
