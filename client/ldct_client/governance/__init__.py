"""What the site permits and records: policy, approval, privacy budget and audit log."""
