"""What happens around a tool call: wrappers, stored results, approvals of changed tools, and quotas."""
