"""The flows that buy labels: of given structures, or round by round in a campaign."""
