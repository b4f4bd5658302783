"""Finds the example scripts of the installed RLlib, and says how to run each."""

from importlib.util import find_spec
from pathlib import Path

FOLDER = Path(find_spec("ray").origin).parent / "rllib" / "examples"

NETWORK, NO_ALGORITHM = "needs a network", "builds no algorithm"

NEVER_RUN = {
    "algorithms/maml_lr_supervised_learning": NO_ALGORITHM,
    "envs/env_connecting_to_rllib_w_tcp_client": NETWORK,
    "multi_agent/self_play_footsies": NETWORK,
    "offline_rl/offline_rl_with_image_data": NETWORK,
}

# These fail without rlinspect too. Each is skipped only while a plain run's error has this text.
_TENSORFLOW, _DATA = "needs TensorFlow", "needs data that Ray's wheel lacks"
_WATERWORLD = ("needs an env that PettingZoo has removed", "waterworld_v4")
CANNOT_RUN = {
    "_old_api_stack/attention_net_supervised": (_TENSORFLOW, "_TFStub"),
    "_old_api_stack/parametric_actions_cartpole_embeddings_learnt_by_model": (
        _TENSORFLOW,
        "TensorFlow was specified",
    ),
    "_old_api_stack/replay_buffer_api": ("RLlib cannot build it", "'ABCMeta' is not iterable"),
    "multi_agent/pettingzoo_independent_learning": _WATERWORLD,
    "multi_agent/pettingzoo_parameter_sharing": _WATERWORLD,
    "offline_rl/pretrain_bc_single_agent_evaluate_as_multi_agent": (_DATA, "large.json"),
    "offline_rl/train_w_bc_finetune_w_ppo": (_DATA, "cartpole-v1_large"),
}

# Some scripts run in several ways. DQN is here because no script has a replay buffer by default.
_ONE, _TWO = "--num-agents=0", "--num-agents=2"
COMMAND_LINES = {
    "connectors/flatten_observations_dict_space": [_ONE, _TWO, f"{_ONE} --algo=DQN"],
    "connectors/frame_stacking": [_ONE, _TWO],
    "connectors/mean_std_filtering": [_ONE, _TWO],
    "connectors/prev_actions_prev_rewards": [_ONE, _TWO],
    "envs/agents_act_in_sequence": [_TWO, f"{_TWO} --algo=DQN"],
    "envs/custom_env_render_method": [_ONE, _TWO],
    "envs/custom_gym_env": ["", "--algo=DQN"],
    "multi_agent/multi_agent_cartpole": [_TWO, f"{_TWO} --algo=DQN"],
    # With several agents it sets no policies, and RLlib cannot build it.
    "rl_modules/custom_lstm_rl_module": [_ONE],
}

# These first train plain PPO, only to get a checkpoint for the algorithm that they are about.
PRETRAINED = {"cartpole_recording", "pretraining_single_agent_training_multi_agent"}


def discover():
    """The path of each script, by its name. The folders named `classes` hold their parts."""
    paths = {
        path.relative_to(FOLDER).with_suffix("").as_posix(): path
        for path in sorted(FOLDER.rglob("*.py"))
    }
    return {
        name: path
        for name, path in paths.items()
        if name in NEVER_RUN or ("/classes/" not in name and "__main__" in path.read_text("utf-8"))
    }


def command_lines(name, path):
    """The arguments for each run of a script."""
    default = _TWO if "args.num_agents" in path.read_text("utf-8") else ""
    return [line.split() for line in COMMAND_LINES.get(name, [default])]
