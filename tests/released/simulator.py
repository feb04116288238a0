"""A simulator that owns its loop. Gymnasium's CartPole stands in for yours.

python -m rlexp +experiment=cartpole_external run_dir=outputs/cartpole &
python examples/simulator.py outputs/cartpole --copies 4
"""

import argparse
import itertools
import multiprocessing
import sys

import gymnasium

import rlexp


def simulate(flags: argparse.Namespace) -> None:
    env, returns = gymnasium.make(flags.env), []
    try:
        client = rlexp.PolicyClient(flags.address, flags.inference_mode)
        for count in itertools.count(1) if flags.episodes is None else range(1, flags.episodes + 1):
            episode = client.start_episode(training_enabled=not flags.eval_every or count % flags.eval_every != 0)
            (observation, _), total, done = env.reset(), 0.0, False
            while not done:
                observation, reward, terminated, truncated, info = env.step(client.get_action(episode, observation))
                client.log_returns(episode, reward, info)
                total, done = total + reward, terminated or truncated
            client.end_episode(episode, observation, truncated=truncated and not terminated)
            returns.append(total)
    except rlexp.RunFinished as ending:
        print(ending)
    except (rlexp.ConfigError, rlexp.RequestRefused, ConnectionError) as error:
        sys.exit(str(error))
    print(f"{len(returns)} episodes; the last returns were {[round(each) for each in returns[-5:]]}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("address", help="the run's folder, or a gateway's URL with the token in RLEXP_TOKEN")
    parser.add_argument("--copies", type=int, default=1, help="simulators to run at once, each in its own process")
    parser.add_argument("--inference-mode", choices=["remote", "local"], default="remote")
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--episodes", type=int, help="stop each copy after this many; by default, when the run ends")
    parser.add_argument("--eval-every", type=int, help="make every Nth episode an evaluation")
    flags = parser.parse_args()
    copies = [multiprocessing.Process(target=simulate, args=(flags,), daemon=True) for _ in range(flags.copies)]
    for copy in copies:
        copy.start()
    for copy in copies:
        copy.join()
    sys.exit(any(copy.exitcode for copy in copies))
