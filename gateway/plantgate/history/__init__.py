"""What the journal can tell: replay, report, export and scorecards."""
