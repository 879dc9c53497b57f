"""Running parts of an inference elsewhere: `executor=`, islands and replicates."""
