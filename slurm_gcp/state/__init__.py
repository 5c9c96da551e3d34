"""The adapter for what hook processes share on disk: intent, memory and history."""
