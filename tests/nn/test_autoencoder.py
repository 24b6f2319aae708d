import torch

from stratify.nn.autoencoder import NonNegativeAutoencoder


def test_the_error_is_that_of_the_reconstruction(generator):
    autoencoder = NonNegativeAutoencoder(9, 4, 2, generator=generator).double()
    for bias in (autoencoder.encoder_bias, autoencoder.decoder_bias):
        torch.nn.init.normal_(bias, generator=generator)
    x = torch.randn(6, 9, generator=generator, dtype=torch.float64, requires_grad=True)
    with torch.device("meta"):
        error = autoencoder.reconstruction_error(x)
    torch.testing.assert_close(error, (autoencoder(x) - x).square().mean((1, 2)))
    assert torch.autograd.gradcheck(autoencoder.reconstruction_error, x)


def test_scores_are_the_scaled_spread_of_the_weights(generator):
    autoencoder = NonNegativeAutoencoder(9, 4, 2, generator=generator)
    spreads = autoencoder.encoder.std(1)
    expected = torch.stack([(s - s.min()) / (s.max() - s.min()) for s in spreads]).mean(0)
    torch.testing.assert_close(autoencoder.feature_scores(), expected)
