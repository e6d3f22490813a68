"""The names that some layer of `torch.nn` has, so that `hasattr(layer, "init_weights")` can be answered."""

from __future__ import annotations

from typing import Final

_NAMES: Final = frozenset(
    """
    T_destination acc_dtype acc_policy activation activation_relu_or_gelu add_module add_zero_attn affine
    align_corners all_weights alloc_input_chunk_acc_buf alloc_input_grad_acc_buf alloc_linear_bias_grad_chunk
    alloc_logits_acc_buf alloc_prob_target_buf alloc_weight_grad_chunk allow_retain_graph alpha amax append
    apply approximate backward batch_chunk_size batch_first bchunk_size bchunk_start beta bfloat16
    bidirectional bind_chunk blank buffers build call_super_init ceil_mode check_forward_args
    check_hidden_size check_input children chunking_method chunks clear cls_to_become compile
    compute_input_grad compute_linear_bias_grad compute_linear_weight_grad convert_sync_batchnorm copy
    corrected_target count_include_pad cpu ctx cuda cutoffs d_model decoder delta dilation dim
    distance_function div div_value divisor_override dotgather double downscale_factor dropout dropout1
    dropout2 dropout3 dtype dump_patches elementwise_affine embed_dim embedding_dim enable_nested_tensor
    encoder end_dim eps eval extend extra_repr flatten_parameters float forward forward_uses_acc_input
    forward_uses_cuda_out_dtype freeze from_pretrained fromkeys full generate_square_subsequent_mask get
    get_buffer get_expected_cell_size get_expected_hidden_size get_extra_state get_parameter get_submodule
    grad_input grad_input_chunk grad_input_dtype grad_linear_bias grad_linear_weight groups half
    has_uninitialized_params head head_bias head_dim head_size hidden_size hook ignore_index in1_features
    in2_features in_channels in_features in_proj_bias in_proj_weight include_last_offset init
    initialize_parameters inplace input input_chunk input_chunk_acc input_chunk_acc_buf input_grad_acc_buf
    input_grad_linear_weight input_grad_logits input_grad_uses_logits_lw input_size insert ipu is_cuda
    is_prob_target items k k_proj_weight kdim keepdim kernel_size keys label_smoothing lambd layers linear
    linear1 linear2 linear_bias linear_bias_cast linear_bias_grad_chunk linear_weight linear_weight_cast
    linear_weight_cast_dtype load_state_dict log_input log_prob log_target logits logits_acc_buf logits_buf
    logits_downcast logits_upcast loop_caches_logits_downcast loss_grad_output loss_scale lower margin
    mask_check max_norm max_val merge_masks min_val mm mode module modules momentum mtia mul multihead_attn
    n_classes n_clusters name named_buffers named_children named_modules named_parameters neg_weight_target
    negative_slope nhead nonlinearity norm norm1 norm2 norm3 norm_first norm_type normalized_shape num_batches
    num_batches_tracked num_channels num_classes num_embeddings num_features num_groups num_heads num_layers
    num_parameters options out_channels out_features out_proj output output_padding output_ratio output_size p
    padding padding_idx padding_mode parameters permute_hidden pop popitem pos_weight predict prob_target_buf
    prob_wt process_group proj_size q_proj_weight recompute_scale_factor reduction register_backward_hook
    register_buffer register_forward_hook register_forward_pre_hook register_full_backward_hook
    register_full_backward_pre_hook register_load_state_dict_post_hook register_load_state_dict_pre_hook
    register_module register_parameter register_state_dict_post_hook register_state_dict_pre_hook
    requires_grad_ reset_parameters reset_running_stats return_indices running_mean running_var scale_factor
    scale_grad_by_freq self_attn set_extra_state set_submodule setdefault share_memory shifted_logits
    shortlist_size size sparse start_dim state_dict stride sum sumexp_ swap tail target target_chunk threshold
    tmp to to_empty track_running_stats train training transposed type unflattened_size update upper
    upscale_factor use_acc_dtype use_nested_tensor v_proj_weight value values vdim with_module xpu zero_grad
    zero_infinity
    """.split()
)


def may_be_layer_attribute(name: str) -> bool:
    """Recurrent layers, pruning and weight normalisation add names such as `weight_hh_l0` and `weight_g`."""
    return name in _NAMES or name.startswith(("_", "weight", "bias", "parametrizations"))
