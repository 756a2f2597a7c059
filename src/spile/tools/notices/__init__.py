"""The notices that tell a chat channel of calls that wait for a person."""
