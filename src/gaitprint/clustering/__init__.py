"""Recognition without enrollment: clustering walks by subject, and retrieving the walks of a query subject."""
