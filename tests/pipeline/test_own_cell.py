from seqgen.files import read_json

from factories import read_code_blocks


def test_the_manuals_cell_trains_in_an_experiment_and_writes_a_poem(project):
    (command,) = read_code_blocks("docs/python.md", "sh")
    assert 'cell is "mgu"; choose from rnn, lstm, gru' in project.run(command, fails=True)
    project.append_line("seqgen/nn/recurrent.py", "\n\n" + read_code_blocks("docs/python.md", "python")[-1])
    project.run(command)
    assert read_json(project / "models/lm/lstm/config.json")["cell"] == "mgu"
    assert b"gate_projection" in project.read_weights("lm")
    assert project.list_runs("lm")[-1].data.params["cell"] == "mgu"
    assert project.run("python -m seqgen poem --tune 浣溪沙").startswith("浣溪沙:")
