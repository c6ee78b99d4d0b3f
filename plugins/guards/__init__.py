"""The guards of the `safe` policy. None of them moves a pod to mend the input."""
