"""The functions that run the actions of `jobs/actions.py`.

Every run loads these modules, so they import a slow library only inside the function that needs it.
"""
