# ruff: noqa: ANN001, ANN201
"""Goes once its importers have switched."""

Asked = dict


def choose_round(task, rounds, rule, selector):
    from .. import finish

    return finish.choose_round("", task, rounds, rule, selector)
