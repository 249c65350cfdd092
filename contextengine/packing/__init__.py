"""Choose what fits. Blocks arrive scored and counted; where from is the caller's business. No I/O."""
