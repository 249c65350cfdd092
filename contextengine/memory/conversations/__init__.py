"""The SDK's stored conversations, their summaries, and the evidence that they cite."""
