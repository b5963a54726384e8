"""Runs the `gradclinic` command for `python -m gradclinic`."""

from gradclinic.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
