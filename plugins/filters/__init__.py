"""Hard rules: kube-scheduler's filters, and those that it leaves to others."""
