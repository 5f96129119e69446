"""`ci-gen bisect`: which commit changed a job."""
