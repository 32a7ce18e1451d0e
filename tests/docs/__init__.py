"""Checks that the README and docs/ describe today's product.

`make test` collects the quick checks of the pages' text. `make docs` runs run_pages.py, which follows each page from
top to bottom in a scratch folder. A command that needs files or names gets them from its page's function in setups/,
and one that can't run here is listed in not_run.py.
"""
