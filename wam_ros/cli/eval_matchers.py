"""`wam eval pairs`, `wxbs`, `seasons`, `megadepth`, `scannet` and `hpatches`."""

import argparse
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from wam_ros import matching
from wam_ros.cli.options import add_network_arguments, positive_int
from wam_ros.cli.progress import progress
from wam_ros.core.errors import WamError
from wam_ros.evaluation.benchmarks import BENCHMARKS
from wam_ros.evaluation.degradations import Degradation
from wam_ros.evaluation.hard_pairs import MAX_DISTANCE_PX, read_hard_pairs, score_hard_pairs
from wam_ros.evaluation.pair_errors import CORNER_THRESHOLDS_PX, POSE_THRESHOLDS_DEG
from wam_ros.evaluation.pairs import Pair, PosePair, read_pair_list
from wam_ros.evaluation.scoring import Scores, count_unrelated_matches, score_pairs
from wam_ros.evaluation.seasons import read_route, score_route
from wam_ros.evaluation.tables import markdown_table
from wam_ros.matching.interface import MIN_EVIDENCE, PairMatcher

Figures = dict[str, Any]


def add_pair_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(evaluate=_evaluate_pairs)
    add = parser.add_argument
    add("list", type=Path, help="a tab-separated list of pairs")
    _add_scoring_arguments(parser)
    add("--sets", nargs="+", metavar="SET", help="score only these sets")
    add(
        "--degrade",
        nargs="+",
        default=[],
        metavar="KIND",
        help="also score blur[:PX], dark[:GAIN], roll[:DEG], turn[:90|180|270]",
    )
    add("--unrelated", nargs=2, metavar="SET", help="also count the matches, before polish, between two sets")


def add_hard_pair_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(evaluate=_evaluate_hard_pairs)
    parser.add_argument("folder", type=Path, help="holds a folder for each pair: 01.png, 02.png, corrs.txt")
    _add_scoring_arguments(parser)


def add_season_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(evaluate=_evaluate_seasons)
    parser.add_argument("folder", type=Path, help="holds leaves/, snow/ and displacements.txt")
    _add_matching_arguments(parser)


def _add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    _add_matching_arguments(parser)
    parser.add_argument(
        "--seeds", type=positive_int, default=3, help="RANSAC seeds to average over (default: 3)"
    )


def _add_matching_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _add_matcher_arguments(parser)
    add("--size", type=positive_int, help="the longer side that the network sees (default: the weights')")
    add("--no-polish", action="store_true", help="skip the sub-pixel alignment after the network")
    add("--quick", action="store_true", help="match as the SLAM front end does: no search on a hard pair")
    add(
        "--min-evidence",
        type=float,
        default=MIN_EVIDENCE,
        help=f"below it a hard pair counts as unrelated; 0 never refuses one (default: {MIN_EVIDENCE:g})",
    )


def add_benchmark_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(evaluate=_evaluate_benchmark, quick=True, min_evidence=MIN_EVIDENCE)  # at one size
    add = parser.add_argument
    add("folder", type=Path, help="the folder of the benchmark's images")
    add("--index", type=Path, help="the folder of its .npz files, if they lie elsewhere")
    _add_matcher_arguments(parser)
    add("--size", type=positive_int, help="another image size than the paper's")
    add("--polish", action="store_true", help="add sub-pixel alignment, which the paper does not use")


def _add_matcher_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--matcher", nargs="+", choices=["wam", "sift", "orb"], default=["wam"], help="one or several")
    add_network_arguments(parser)
    add("--threads", type=positive_int, help="CPU threads for the network")


def _create(args: argparse.Namespace, name: str, size: Any, polish: bool) -> PairMatcher:
    return matching.create_matcher(
        name,
        args.weights,
        args.device,
        size,
        polish,
        threads=args.threads,
        thorough=not args.quick,
        min_evidence=args.min_evidence,
        runtime=args.runtime,
    )


def _evaluate_pairs(args: argparse.Namespace) -> tuple[Figures, str]:
    listed = read_pair_list(args.list)
    pairs = [pair for name in args.sets for pair in _set(listed, name)] if args.sets else listed
    unrelated = [_set(listed, name) for name in args.unrelated or []]
    conditions = [None, *map(Degradation.parse, args.degrade)]
    results, unrelated_medians = [], {}
    matchers = {name: _create(args, name, args.size or "auto", not args.no_polish) for name in args.matcher}
    for name, matcher in matchers.items():
        for degradation in conditions:
            condition = str(degradation or "clean")
            scores = score_pairs(
                matcher, progress(pairs, f"{name} {condition}", "pair"), args.seeds, degradation
            )
            results.append({**matcher.describe(), "condition": condition, **_summary(scores, pairs[0])})
        if unrelated:
            counts = count_unrelated_matches(_create(args, name, args.size or "auto", False), *unrelated)
            unrelated_medians[name] = float(np.median(counts))
    rows = [
        [
            r["matcher"],
            r["condition"],
            *(f"{s['auc'][10]:.1f}" for s in r["sets"].values()),
            _slashed(r["auc"]),
        ]
        for r in results
    ]
    overall, ten = ("mean", "10°") if isinstance(pairs[0], PosePair) else ("all pairs", "10 px")
    table = markdown_table(
        ["matcher", "images", *results[0]["sets"], f"{overall}, {_metric(pairs[0])}"], rows
    )
    lines = [f"{len(pairs)} pairs, {args.seeds} RANSAC seeds; each set's AUC is at {ten}", table]
    lines += [f"{name}: median of {n:g} matches on unrelated images" for name, n in unrelated_medians.items()]
    return {"seeds": args.seeds, "results": results, "unrelated_matches": unrelated_medians}, "\n".join(lines)


def _evaluate_hard_pairs(args: argparse.Namespace) -> tuple[Figures, str]:
    pairs = read_hard_pairs(args.folder)
    results: list[Figures] = []
    matchers = {name: _create(args, name, args.size or "auto", not args.no_polish) for name in args.matcher}
    for name, matcher in matchers.items():
        scores = score_hard_pairs(matcher, progress(pairs, name, "pair"), args.seeds)
        recall = float(np.mean([score.recall for score in scores]))
        results.append({**matcher.describe(), "recall": recall, "pairs": list(map(asdict, scores))})
    rows = [[pair.name, *(f"{r['pairs'][n]['recall']:.2f}" for r in results)] for n, pair in enumerate(pairs)]
    rows.append(["mean", *(f"{r['recall']:.2f}" for r in results)])
    title = (
        f"{len(pairs)} pairs, {args.seeds} RANSAC seeds; "
        f"the share of true correspondences within {MAX_DISTANCE_PX:g} px of their epipolar lines"
    )
    return {"seeds": args.seeds, "results": results}, f"{title}\n{markdown_table(['pair', *matchers], rows)}"


def _evaluate_seasons(args: argparse.Namespace) -> tuple[Figures, str]:
    route, results, rows = read_route(args.folder), [], []
    matchers = {name: _create(args, name, args.size or "auto", not args.no_polish) for name in args.matcher}
    for name, matcher in matchers.items():
        scores = asdict(score_route(matcher, progress(route, name, "place")))
        results.append({**matcher.describe(), **scores})
        rows.append([name, *(f"{share:.2f}" for share in scores.values())])
    table = markdown_table(["matcher", "pairs right", "place found first", "among five"], rows)
    return {"places": len(route), "results": results}, f"{len(route)} places\n{table}"


def _evaluate_benchmark(args: argparse.Namespace) -> tuple[Figures, str]:
    benchmark = BENCHMARKS[args.kind]
    pairs = benchmark.pairs(args.folder, args.index)
    results = []
    matchers = {name: _create(args, name, None, args.polish) for name in args.matcher}
    for name, matcher in matchers.items():
        scores = benchmark.score(matcher, progress(pairs, name, "pair"), args.size)
        results.append({**matcher.describe(), **_summary(scores, pairs[0])})
    paper = {threshold: benchmark.paper_auc.get(threshold) for threshold in results[0]["auc"]}
    rows = [[r["matcher"], str(len(pairs)), _slashed(r["auc"])] for r in results]
    rows.append(["the paper", str(benchmark.pair_count), _slashed(paper)])
    table = markdown_table([benchmark.title, "pairs", _metric(pairs[0])], rows)
    return {"benchmark": benchmark.title, "paper_auc": benchmark.paper_auc, "results": results}, table


def _summary(scores: Scores, example: Pair) -> Figures:
    """Pose sets weigh the same in the mean. Homography sets are too small for that, and are pooled."""
    is_pose = isinstance(example, PosePair)
    thresholds = POSE_THRESHOLDS_DEG if is_pose else CORNER_THRESHOLDS_PX
    overall = scores if is_pose else replace(scores, set_names=np.full(len(scores.errors), "all"))
    sets = {
        name: {
            "pairs": int(np.sum(scores.set_names == name)),
            "auc": {threshold: scores.auc(threshold, name) for threshold in thresholds},
            "median_matches": float(np.median(scores.matches[scores.set_names == name])),
        }
        for name in scores.sets
    }
    errors = np.median(scores.errors, axis=1).round(3).tolist()
    return {"auc": {t: overall.auc(t) for t in thresholds}, "sets": sets, "pair_errors": errors}


def _set(pairs: Sequence[Pair], name: str) -> list[Pair]:
    if chosen := [pair for pair in pairs if pair.set_name == name]:
        return chosen
    raise WamError(f"no set {name!r} in the list; it has {', '.join(sorted({p.set_name for p in pairs}))}")


def _metric(example: Pair) -> str:
    return "pose AUC@5/10/20°" if isinstance(example, PosePair) else "corner AUC@3/5/10 px"


def _slashed(auc: dict[int, Any]) -> str:
    return " / ".join("-" if value is None else f"{value:.1f}" for value in auc.values())
