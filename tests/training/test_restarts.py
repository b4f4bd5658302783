"""After a failure the envs begin new episodes, and not their first ones again."""

import pytest
from ray.rllib.examples.envs.classes.multi_agent import MultiAgentPendulum

import rlinspect
from tests.support.configs import old_ppo, per_agent, ppo


def two_pendulums(make):
    return per_agent(make(MultiAgentPendulum, {"num_agents": 2}, batch=52), [0, 1])


# Episodes of 200 steps, so that one is running at the failure whatever the weights are.
CONFIGS = {
    "remote": lambda: ppo("Pendulum-v1", batch=52, num_env_runners=1),
    "evaluation": lambda: ppo("Pendulum-v1", batch=52).evaluation(
        evaluation_interval=1, evaluation_duration=30, evaluation_duration_unit="timesteps"
    ),
    "multi-agent": lambda: two_pendulums(ppo),
    "old": lambda: old_ppo("Pendulum-v1", batch=52),
    "old-multi-agent": lambda: two_pendulums(old_ppo),
}


def fail_once(owner, name):
    def fail(*_, **__):
        delattr(owner, name)
        raise ZeroDivisionError

    setattr(owner, name, fail)


@pytest.mark.parametrize("name", CONFIGS)
def test_start_states_do_not_repeat(build, name):
    algo = build(CONFIGS[name]())
    ins = rlinspect.attach(algo)
    ins.train(1)
    if name.startswith("old"):
        fail_once(algo.env_runner.callbacks, "on_episode_step")
    else:
        fail_once(algo.learner_group._learner, "before_gradient_based_update")
    with pytest.raises(ZeroDivisionError):
        ins.train(1)
    ins.train(1)
    starts = ins.episodes.to_dataframe().query("t == 0")
    starts = starts.drop_duplicates("episode_id")
    abandoned = {episode.phase for episode in ins.episodes if episode.status == "abandoned"}
    assert abandoned == ({"train", "eval"} if name == "evaluation" else {"train"})
    assert not starts.duplicated(["phase", "obs[0]", "obs[1]"]).any()
