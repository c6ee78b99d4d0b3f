"""Other ways to do the job. Each turns a Problem into an Assignment, with none of our search."""
