"""The menu of tasks."""

import pandas as pd

from labkit import views


def test_a_menu_of_tasks_has_the_chosen_one_first_and_then_the_most_expensive():
    asked = ["Fix the build", "Add a test", "Rename it"]
    tasks = pd.DataFrame({"task": [1, 2, 12], "usd": [1.0, 3.0, 2.0], "asked": asked})
    menu = views.task_menu(tasks.assign(calls=1, asked_before=None), first=1)
    titles = ["1 ($1.00): Fix the build", "2 ($3.00): Add a test", "12 ($2.00): Rename it"]
    assert list(menu) == titles and len(menu) == 3
    assert [menu[title].task for title in titles] == [1, 2, 12]
    assert [task.asked for task in menu.values()] == asked
    assert repr(menu) == "<Menu of 3 tasks>" and 7 not in menu


def test_nothing_is_chosen_from_a_menu_with_no_tasks():
    tasks = pd.DataFrame(columns=["task", "usd", "asked", "calls", "asked_before"])
    assert views.choose(task=views.task_menu(tasks))["task"] is None
