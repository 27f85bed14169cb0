"""Tests each sensor's newest step against the rest of the window, and decides which of them count."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from wam_ros.estimator.forecast import Forecast, carried_node
from wam_ros.estimator.motion_factors import GROUP_OF, Group
from wam_ros.estimator.motion_state import ACCELEROMETER, LOG_UNITS, VELOCITY, Estimate, usable
from wam_ros.estimator.quadratic import numbers_of, pose_of, with_pose
from wam_ros.estimator.trail import Step
from wam_ros.estimator.trust import Trust
from wam_ros.geometry.rigid import invert, make_pose
from wam_ros.geometry.statistics import DECISIVE, chi2


def judge_step(
    step: Step, estimate: Estimate, trusts: Iterable[Trust], base_from_camera: np.ndarray | None
) -> Forecast:
    """Notes the verdicts in the step and in the `trusts`, and gives the forecast by all that count.

    A camera that has checked itself comes first. Otherwise it comes last, and the step may lose its sighting.
    """
    guess, is_checked = (
        carried_node(estimate, step.readings, base_from_camera),
        step.seen and step.ends[1].checked,
    )
    if is_checked and step.motion is not None:
        anchor, (first, second) = estimate.values[0], (end.first_from_camera for end in step.ends)
        way = make_pose(step.motion[:3, :3], step.motion[:3, 3] / math.exp(numbers_of(anchor)[LOG_UNITS]))
        guess = with_pose(pose_of(anchor) @ first @ way @ invert(second), numbers_of(guess)[VELOCITY.start :])
    forecast = Forecast.unmeasured(estimate, guess)
    rows = forecast.rows([step.drift, *step.readings.factors])
    camera = forecast.rows([step.seen], from_anchor=True)[Group.CAMERA] if step.seen else None
    forecast = forecast.given(rows[Group.DRIFT])[0]
    if camera and is_checked:
        forecast = forecast.given(camera)[0]
    for trust in trusts:
        is_usable = trust.sensor in usable([*step.believed, trust.sensor])
        if trust.is_admitted and is_usable and GROUP_OF[trust.sensor] in rows:
            after, misfit = forecast.given(rows[GROUP_OF[trust.sensor]])
            is_wild = trust.sensor == ACCELEROMETER and not is_checked and after.is_wild(step.moment.stamp_ns)
            trust.note_test(step.start_ns, passed=(passed := misfit < chi2(6, DECISIVE) and not is_wild))
            if passed:
                forecast = after
                step.believed.add(trust.sensor)
    if camera and not is_checked:
        after, misfit = forecast.given(camera)
        if misfit < chi2(6, DECISIVE):
            return after
        step.moment, step.motion, step.seen = replace(step.moment, sighting=None), None, None
    return forecast
