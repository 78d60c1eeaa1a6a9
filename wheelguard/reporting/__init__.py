"""Turn findings into the finished report: settings, policy, baselines and the formats."""
