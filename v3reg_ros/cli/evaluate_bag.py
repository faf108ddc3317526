"""Run a bag through the node's own code, with no frame dropped, and report the trajectory and its errors."""

import argparse
import sys
from contextlib import closing
from pathlib import Path

from v3reg_ros.cli import bag_options
from v3reg_ros.cli.export import MOST_POINTS

RESULTS_VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", type=Path, help="a rosbag2 folder, or a .mcap, .db3 or ROS 1 .bag file")
    parser.add_argument("-o", "--output", type=Path, help="a new or empty folder (default: BAG-results)")
    bag_options.add_parameter_options(parser)
    bag_options.add_truth_options(parser)


def run(args: argparse.Namespace) -> int:
    bag_options.require_ros()
    from v3reg_ros.ros.bags.reader import Bag, absolute
    from v3reg_ros.ros.settings import node_config

    output = args.output or bag_options.unused_path(f"{args.bag.resolve().stem}-results")
    if output.exists() and any(output.iterdir()):
        raise ValueError(f"{output} is not empty: name a new folder for the results")
    with closing(Bag(args.bag)) as bag:
        config = node_config(bag_options.bag_parameters(bag, args))
        source, truth = bag_options.bag_truth(bag, config, args)
        from v3reg_ros.ros.bags.offline import run_bag
        from v3reg_ros.ros.pipeline import load_registrar

        registrar = load_registrar(config)
        output.mkdir(parents=True, exist_ok=True)
        with bag_options.progress_bar("Posing", bag.counts[absolute(config.inputs[config.range_role])]) as advance:
            result = run_bag(bag, config, registrar, advance, output)

    from v3reg_ros.datasets.cloud_files import write_cloud
    from v3reg_ros.datasets.clouds import merge
    from v3reg_ros.evaluation import trajectory_report
    from v3reg_ros.evaluation.report import print_table, write_report
    from v3reg_ros.evaluation.results import environment, write_results
    from v3reg_ros.evaluation.trajectory import Errors
    from v3reg_ros.mapping.export import keyframe_clouds
    from v3reg_ros.mapping.map_file import Snapshot

    errors, warnings = {}, list(result.warnings)
    for name, trajectory in (("corrected", result.corrected), ("published", result.published)):
        trajectory.write(output / f"{name}.txt", of_base=True)
        if truth is not None and (found := Errors.of(trajectory, truth)):
            errors[name] = found
    if "corrected" in errors:
        errors["corrected"].truth.write(output / "truth.txt", of_base=True)
        if unknown := len(result.corrected) - len(errors["corrected"].truth):
            warnings.append(f"{unknown} poses have no truth near their stamps, and are left out of the errors")
    elif truth is not None:
        warnings.append(f"fewer than three poses have a truth in {source} near their stamps, so there are no errors")
    else:
        warnings.append("there is no truth, so there are no errors: --truth names a topic, a TF frame or a file")
    clouds = keyframe_clouds(result.map, MOST_POINTS)
    if clouds:
        Snapshot.of(result.map).write(output / "map.v3map")
        write_cloud(output / "map.ply", merge(clouds))

    summary = trajectory_report.summarize(result, errors)
    details = {"bag": args.bag, "truth": source, "device": str(registrar.device), "parameters": config.model_dump()}
    details["registrar"] = registrar.config.model_dump()
    findings = {**details, "warnings": warnings, **summary, "frames": result.records}
    write_results(output / "results.json", "v3reg_ros bag evaluation", RESULTS_VERSION, findings)
    page = trajectory_report.report(args.bag.resolve().name, result, errors, clouds, warnings, details | environment())
    write_report(output / "report.html", page)
    for table in trajectory_report.tables(summary):
        print_table(table)
    for warning in warnings:
        print(f"Note: {warning}", file=sys.stderr)
    print(f"Report: {output / 'report.html'}")
    return 0
