"""`rankle hunt`: reruns a job under a disturbed schedule, until a rare failure is frequent."""
