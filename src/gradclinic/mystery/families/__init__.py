"""The kinds of program that a case can be. Each is a function from a random generator to a Design."""

from gradclinic.mystery.families import dqn, ppo, reinforce, vae

FAMILIES = {"reinforce": reinforce.draw, "ppo": ppo.draw, "dqn": dqn.draw, "vae": vae.draw}
