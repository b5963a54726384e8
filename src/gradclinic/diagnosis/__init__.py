"""A running PyTorch program in; a report that names the line which broke its gradients out."""

from gradclinic.diagnosis.report import Finding, Report
from gradclinic.diagnosis.session import diagnose

__all__ = ["Finding", "Report", "diagnose"]
