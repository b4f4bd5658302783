"""The dashboard: one anywidget, with a Python file and a JavaScript module for each view."""
