"""Whether a model's axes have a parameter in common, by likelihood-ratio tests."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from priorly.fitting.estimate import ParameterEstimate
from priorly.fitting.maximum_likelihood import LikelihoodProblem, maximise_likelihood
from priorly.fitting.newton import Optimum
from priorly.statistics.tails import chi2_tail

SHARING_LEVEL = 1e-3  # the axes share a parameter unless a likelihood-ratio test rejects that at this level


def maximise_with_sharing(
    problem: LikelihoodProblem, trial: Optimum | None
) -> tuple[LikelihoodProblem, ParameterEstimate]:
    """The maximum, with as many parameters shared between a model's axes as a likelihood-ratio test allows."""
    separate = maximise_likelihood(problem, trial)
    by_axis = [name for name, each in problem.parameters.items() if each.form == "axes" and len(each.starts) > 1]
    prior_names: Any = getattr(problem.spec.priors, "names", problem.spec.priors) or ()
    if not by_axis or any(label.startswith(f"{name}[") for label in prior_names for name in by_axis):
        return problem, separate  # a prior about one axis keeps the axes apart
    parameters = problem.restarted(separate).parameters
    highest = problem.likelihood(problem.model(separate.values))

    def test_sharing(names: Sequence[str]) -> tuple[float, LikelihoodProblem, ParameterEstimate]:
        """The p-value, and the problem and its estimate with these parameters shared."""
        nested = replace(problem, parameters={**parameters, **{name: parameters[name].shared() for name in names}})
        estimate = maximise_likelihood(nested)
        deviance = 2 * (highest - problem.likelihood(nested.model(estimate.values)))
        return chi2_tail(deviance, len(separate.values) - len(estimate.values)), nested, estimate

    p_value, nested, estimate = test_sharing(by_axis)
    if p_value < SHARING_LEVEL and len(by_axis) > 1:
        p_value, nested, estimate = max((test_sharing([name]) for name in by_axis), key=lambda test: test[0])
    return (nested, estimate) if p_value >= SHARING_LEVEL else (problem, separate)
