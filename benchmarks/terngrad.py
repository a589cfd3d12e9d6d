"""TernGrad's claim: LeNet on 4 peers loses no accuracy to ternary gradients."""

from jobs import train

CODECS = ["fp32", "terngrad", "terngrad:shared=true; fp32 for last_layer"]


def main() -> None:
    print("| Codec | Accuracy, seeds 0, 1, 2 (%) |\n|---|---|")
    for codec in CODECS:
        settings = ["model=lenet", "gossip.algorithm=allreduce", f"gossip.codec={codec}"]
        runs = [train([*settings, f"seed={seed}"], peers=4) for seed in range(3)]
        accuracies = ", ".join(f"{run['test_accuracy']:.2f}" for run in runs)
        print(f"| `{codec}` | {accuracies} |", flush=True)


if __name__ == "__main__":
    main()
