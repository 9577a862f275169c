"""From a user's files to `train`, `valid` and `test` splits. Every record is kept, or listed with a reason."""
