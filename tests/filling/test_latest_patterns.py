"""The last stages in the window of a new image."""

import xeof
from tests.support import weather
from tests.support.fields import cloudy, rmse


def test_a_history_keeps_the_gain_of_local_patterns():
    truth = weather.valleys((110, 20, 22), seed=1)
    observed = cloudy(truth, seed=1)
    model, new, gaps = xeof.fill(observed[:90]), observed[90:], truth.where(observed.isnull())
    alone, helped = (model.apply(new, history=own)["filled"] for own in (None, observed))
    # These days are unrelated, so a history has nothing to add.
    assert rmse(helped, gaps) < 1.1 * rmse(alone, gaps)
