import torch
from shardsim.torch import check_rules

report = check_rules(torch.nn.functional.mse_loss, [["n"], ["n"]], "S(0), S(0) -> P(avg)")
assert report.verdicts == {"S(0), S(0) -> P(avg)": "even"}
print(report.failures[0].repro)
