"""Many calls for one turn of the model: pipelines, scripts and plans."""
