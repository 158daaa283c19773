#include "trainers/egoallo/config.h"

namespace kinema::trainers {
namespace {

void declare_model(Settings& s, egoallo::DenoiserConfig& c) {
  s.add("model.max_t", c.max_t, "the timesteps of diffusion; must be 1000");
  s.add("model.d_latent", c.d_latent, "the width of a token").at_least(1).below(1e6);
  s.add("model.d_feedforward", c.d_feedforward, "the width inside a block's MLP").at_least(1).below(1e7);
  s.add("model.d_noise_emb", c.d_noise_emb, "the width of a timestep's embedding").at_least(1).below(1e6);
  s.add("model.num_heads", c.num_heads, "the heads of each attention layer").at_least(1);
  s.add("model.encoder_layers", c.encoder_layers, "the transformer blocks that encode the head's path")
      .at_least(0)
      .below(4096);
  s.add("model.decoder_layers", c.decoder_layers, "the transformer blocks that denoise the motion")
      .at_least(0)
      .below(4096);
  s.add("model.dropout_p", c.dropout_p, "the probability of dropout in attention and the MLPs").at_least(0).below(1);
  s.add_choice("model.activation", c.activation, {"gelu", "relu"}, "the activation of every MLP");
  s.add_choice("model.positional_encoding", c.positional_encoding, {"rope", "transformer"},
               "frames get their positions by rotary embedding, or by added sines");
  s.add_choice("model.noise_conditioning", c.noise_conditioning, {"token", "film"},
               "how the timestep enters the network");
  s.add_choice("model.xattn_mode", c.xattn_mode, {"kv_from_cond_q_from_x", "kv_from_x_q_from_cond"},
               "which side gives cross-attention its keys and values, and which its queries");
  s.add_choice("model.cond_param", c.cond_param,
               {"ours", "canonicalized", "absolute", "absrel", "absrel_global_deltas"},
               "how the head's path is described");
  s.add("model.include_canonicalized_cpf_rotation_in_cond", c.include_canonicalized_cpf_rotation_in_cond,
        "with cond_param = ours, also condition on the head's tilt");
  s.add("model.include_hands", c.include_hands, "predict the fingers too");
  s.add("model.include_hand_positions_cond", c.include_hand_positions_cond, "also condition on the wrists, where seen");
  s.add("model.fourier_enc_freqs", c.fourier_enc_freqs, "octaves of sines added to the conditioning")
      .at_least(0)
      .below(64);
}

void declare_loss(Settings& s, egoallo::LossConfig& c) {
  s.add("loss.cond_dropout_prob", c.cond_dropout_prob, "the probability of hiding a sequence's conditioning")
      .at_least(0)
      .below(1);
  s.add("loss.beta_coeff_weights", c.beta_coeff_weights, "the weight of each shape coefficient's error")
      .length(egoallo::kBetas)
      .at_least(0);
  s.add_choice("loss.weight_loss_by_t", c.weight_loss_by_t, {"emulate_eps_pred"}, "how the loss weighs each timestep");
  for (size_t i = 0; i < c.loss_weights.size(); ++i)
    s.add(concat("loss.loss_weights.", egoallo::kParts[i].name), c.loss_weights[i],
          "the weight of this part's error in the loss")
        .at_least(0);
}

}  // namespace

void EgoAlloConfig::declare(Settings& s) {
  declare_model(s, model);
  declare_loss(s, loss);

  s.add("data.path", data_path, "the HDF5 file, or a folder of BVH or AMASS files to prepare in memory");
  s.add("data.files", data_files, "the list of the HDF5 file's clips; none: NAME_files.txt beside it");
  s.add("data.generate", generate, "without a path, make up walks");
  s.add("data.train_splits", splits.train,
        "what to train on: train, val, test, test_humor, just_humaneva, or names of data sets");
  s.add("data.validation_splits", splits.validation,
        "the splits that choose the best checkpoint; if all are trained on, the test splits do");
  s.add("data.test_splits", splits.test, "the splits that `eval` and `sample` use");
  s.add("data.held_out", splits.held_out,
        "the test clips, as names or globs; none: the test splits, or else a tenth of any BVH files");
  s.add("data.subseq_len", windows.length, "the frames of a training window").at_least(1).below(1e6);
  s.add_choice("data.slice_strategy", windows.strategy, {"deterministic", "random_uniform_len", "random_variable_len"},
               "how training cuts its windows");
  s.add("data.variable_len_proportion", windows.variable_proportion,
        "the share of windows that random_variable_len shortens")
      .at_least(0)
      .below(std::nextafter(1.0, 2.0));

  s.add("prepare.gender_conversion", prepare.gender_conversion,
        "the folder of GENDER_to_neutral.npz; none: data/smplh_gender_conversion");
  s.add("prepare.bvh_dataset", prepare.bvh_dataset, "the data set that BVH files join; the authors' loader knows CMU");
  s.add("prepare.bvh_scale", prepare.bvh_scale, "metres in a BVH file's unit; 0: judge by the legs").at_least(0);
  s.add("prepare.mirror", prepare.mirror, "add each clip's mirror image");
  s.add("prepare.skip_bad", prepare.skip_bad, "leave out files that cannot be used, with a warning");

  s.add("body.path", body_path, "SMPL-H's neutral/model.npz");
  s.add("body.generic", generic_body,
        "use the built-in body, not SMPL-H; training sets this if the data was made with it");
  s.add("body.eye_vertices", eye_vertices, "the four vertices whose mean is the central pupil frame")
      .length(4)
      .at_least(0);

  s.add("sample.num_samples", num_samples, "bodies for each path of the head").at_least(1).below(1e6);
  s.add("sample.window_size", sampler.window_size, "frames that the network sees at once").at_least(2);
  s.add("sample.overlap_size", sampler.overlap_size, "frames that neighbouring windows share").at_least(1);
  s.add_choice("sample.guidance_mode", guidance, {"off", "no_hands"}, "no_hands keeps the feet from sliding");
  s.add("sample.guidance_inner", guidance_inner, "guide at every step of sampling");
  s.add("sample.guidance_post", guidance_post, "guide the result");
  s.add("sample.clip", clip, "the clip whose head to follow, as a name or glob; none: the longest held-out one");
  s.add("sample.head", head,
        "the path to follow: an .npz of Ts_world_cpf, or Aria's closed_loop_trajectory.csv or its folder");
  s.add("sample.T_device_cpf", device_from_cpf,
        "the pupils' pose in an Aria device, from its calibration: qw, qx, qy, qz, x, y, z");
  s.add("sample.floor_z", sampler.floor_z, "the height of the floor under sample.head");
  s.add("sample.glasses_x_angle_offset", glasses_x_angle_offset, "radians by which to tilt the head's poses");
  s.add("sample.start_index", start_index, "the first pose of the path to use").at_least(0);
  s.add("sample.traj_length", traj_length, "frames to sample; 0: all").at_least(0);
  s.add("sample.video_size", video_size, "pixels along a side of each body's picture").at_least(16).below(4096);
  s.add("sample.video_frames", video_frames, "the most frames that the video shows").at_least(1);
  s.add("eval.subseq_len", scored_frames, "the frames of each window that `eval` samples").at_least(1).below(1e6);
  s.add("eval.mean_pose", scores_mean_pose, "also score the mean training pose, placed under the same head");

  s.add("kinema.mask_self_attention", model.mask_self_attention,
        "padding is hidden from self-attention; the authors: false");
  s.add("kinema.proper_rotations", sampler.proper_rotations, "every sampled matrix is a rotation; the authors: false");
  s.add("kinema.fix_hands", prepare.fix_hands,
        "prepared hands are in step with the body, and mirrored; the authors: false");
}

KeyTable authors_fields() {
  KeyTable fields{{"dataset_hdf5_path", "data.path"},
                  {"dataset_files_path", "data.files"},
                  {"batch_size", "train.batch_size"},
                  {"num_workers", "machine.workers"},
                  {"subseq_len", "data.subseq_len"},
                  {"dataset_slice_strategy", "data.slice_strategy"},
                  {"dataset_slice_random_variable_len_proportion", "data.variable_len_proportion"},
                  {"train_splits", "data.train_splits"},
                  {"learning_rate", "optimizer.lr"},
                  {"weight_decay", "optimizer.weight_decay"},
                  {"warmup_steps", "schedule.warmup_steps"},
                  {"max_grad_norm", "optimizer.max_norm"}};
  EgoAlloConfig config;
  Settings settings;
  declare_model(settings, config.model);
  declare_loss(settings, config.loss);
  for (const Assignment& same : settings.values()) fields.rows.emplace_back(same.key, same.key);
  return fields;
}

}  // namespace kinema::trainers
